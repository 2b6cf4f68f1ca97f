"""Labels: a class number or a row of numbers. OneHot, MixUp and CutMix change them."""

from feedline.fields.field import Field


class LabelField(Field):
    kind = "label"
    usual_names = ("label",)
    is_regular = True

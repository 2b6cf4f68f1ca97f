"""The class folders around images that a list or a table names."""

from dataclasses import dataclass

from feedline.data.classes import in_label_order
from feedline.formats.discovery.listing import list_tree
from feedline.formats.discovery.outline import shows_images
from feedline.formats.discovery.splits import split_kind
from feedline.formats.discovery.survey import Survey
from feedline.formats.images.layout import is_images_name, is_masks_name
from feedline.formats.images.path_labels import TOP_FOLDERS, Rule, folder_classes, folder_rule
from feedline.io import fs
from feedline.io.cache.indexes import Watch


@dataclass(frozen=True)
class ClassFolders:
    root: str
    rule: Rule
    #: Of all the folders, also those that the list leaves out.
    classes: tuple[str, ...]

    @classmethod
    def around(cls, survey: Survey, image: str, watch: Watch) -> "ClassFolders | None":
        """The topmost row of class folders on the way to an image."""
        listed = survey.outline
        for root, folder in listed.items():
            if not fs.parent(image).startswith(f"{root}/"):
                continue
            paths = {name: fs.join(root, name) for name in folder.folders}
            filled = [
                n for n, path in paths.items() if path not in listed or shows_images(listed, path)
            ]
            plain = [name for name in filled if not (split_kind(name) or is_images_name(name))]
            has_masks = len(plain) < len(filled) and any(map(is_masks_name, filled))
            if len(plain) > max(len(filled) / 2, 1) and not has_masks:
                tree = list_tree(root, watch)
                rule = folder_rule(root, tree.folders)
                if runs := folder_classes(tree, rule):
                    names = tree.folders if rule is TOP_FOLDERS else runs[0]
                    return cls(root, rule, rule.classes or in_label_order(names))
        return None

    def class_of(self, image: str) -> str | None:
        parts = image.removeprefix(f"{self.root}/").split("/")[:-1]
        return self.rule.class_of(parts) if parts and image.startswith(f"{self.root}/") else None

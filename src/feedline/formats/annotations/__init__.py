"""Image files with annotated objects. Each format's reader fills one `table.Annotations`."""

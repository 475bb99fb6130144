"""Plain readers. Each turns its files, or a frame, into rows of an entity, a time and a label."""

"""From a file or a DICOM series to its pixels and their geometry. Each module reads one format."""

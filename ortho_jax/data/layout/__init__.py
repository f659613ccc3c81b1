"""From folders, tables and archives to a `Manifest`.

Each source lists its `Cases`. Then `labels` alone decides their classes, and `patients` alone their patients.
"""

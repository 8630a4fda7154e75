"""An artifact for people: tables, documents and SQL."""

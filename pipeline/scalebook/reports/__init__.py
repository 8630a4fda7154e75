"""An artifact for people: tables and documents."""

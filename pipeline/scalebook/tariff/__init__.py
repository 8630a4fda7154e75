"""The product of several models, as one ordinary design with a log link."""

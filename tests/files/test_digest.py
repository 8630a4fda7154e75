import hashlib
from pathlib import Path

from scalebook.files.digest import RunningDigest


class Growing:
    """Stands in for the event that a digest asks before each block, and adds to the file when asked."""

    def __init__(self, path):
        self.path, self.blocks = path, 0

    def is_set(self):
        self.blocks += 1
        with self.path.open("ab") as file:
            file.write(bytes(1000))
        return self.blocks > 50


def test_a_growing_file_is_not_chased_in_tiny_blocks():
    path = Path("growing")
    path.write_bytes(b"x")
    digest, growing = RunningDigest(path), Growing(path)
    digest.catch_up(growing)
    assert growing.blocks == 1
    assert digest.catch_up() == hashlib.sha256(path.read_bytes()).hexdigest()

"""What a child process finds under this name. `install` puts the door in this module's place."""

from isobrew.ort import install

install()

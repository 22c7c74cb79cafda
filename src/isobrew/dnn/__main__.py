import sys

from .script import main

main(sys.argv[1:])

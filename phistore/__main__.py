"""`python -m phistore`."""

from phistore.cli.main import main

main()

"""The Flex Template's entry point. Dataflow passes the template's `command` beside Beam's own flags."""

import argparse
import shlex
import sys

from phistore.cli.main import main

parser = argparse.ArgumentParser(allow_abbrev=False)
parser.add_argument("--command", required=True)
known, beam_flags = parser.parse_known_args()
sys.argv[1:] = [*shlex.split(known.command), "--", *beam_flags]
main()

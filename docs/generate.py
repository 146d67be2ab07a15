"""Write the manual's generated pages. The options are those of the reference run, if it had any of its own."""

import argparse
import os
import sys
from pathlib import Path

import api_reference
import config_reference
import results_page

from codim.errors import UserError

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--configfile", nargs="+", default=[], help=f"Further files, after {results_page.CONFIG}.")
    parser.add_argument("--config", nargs="+", default=[], metavar="KEY=VALUE", help="As for Snakemake.")
    options = parser.parse_args()
    os.chdir(Path(__file__).resolve().parents[1])
    config_reference.write()
    api_reference.write()
    try:
        print(results_page.write(options.configfile, options.config))
    except UserError as error:
        sys.exit(f"Error: {error}")

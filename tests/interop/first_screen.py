"""Runs the README's first screen in the working directory, with the wheels in this Python's environment."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import anabranch
import haybarn

assert Path(anabranch.__file__).is_relative_to(sys.prefix), "this must test the wheel"
assert not shutil.which("cargo")
os.environ |= {"QUERY_FARM_TELEMETRY_OPT_OUT": "1", "ANABRANCH_IDLE_TIMEOUT": "1"}
readme, extension = Path(sys.argv[1]).read_text(), sys.argv[2]
blocks = re.findall(r"^```(\w+)\n(.*?)^```$", readme, re.MULTILINE | re.DOTALL)
function, script = [code for language, code in blocks if language == "python"][:2]
[command] = [code for _, code in blocks if code.startswith("anabranch run shout")]
[query] = [code for language, code in blocks if language == "sql" and "shout" in code]


def printed(*command):
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


Path("shout.py").write_text(function)
customers = [line.split(",") for line in Path("samples/orders.csv").read_text().splitlines()]
loud = [row[customers[0].index("customer")].upper() for row in customers[1:]]
assert printed("bash", "-c", f"{command.strip()} --format csv --columns result").split("\n")[1:-1] == loud
assert printed(sys.executable, "-c", script).splitlines() == re.findall(r"print\(.*\)  # (.*)", script)
with haybarn.connect(config={"autoinstall_known_extensions": False}) as database:
    database.load_extension(extension)
    assert [row[0] for row in database.execute(query).fetchall()] == loud
print(f"The first screen works on Python {sys.version.split()[0]}.")

"""Carry out a submitted run in place of KFP's backend: `python backend.py RUN.json FOLDER`.

`kfp.local` schedules it. Each task is a process in an empty folder, with an empty home, and knows
of the servers only what its pod would be given from the Secrets. Its environment also holds keys
that are the launcher's, as where KFP's own artifacts are in S3.
"""

import json
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import yaml
from kfp import components, local

from kfp_api import pods_of

LAUNCHERS = dict.fromkeys(
    ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"), "kfp"
)


def main(run, folder):
    spec, platform = run["spec"]["pipeline_spec"], run["spec"]["platform_spec"]
    pod, popen = next(iter(pods_of(platform).values())), subprocess.Popen
    variables = {field["name"]: run["id"] for field in pod["fieldPathAsEnv"]}
    for use in pod["secretAsEnv"]:
        secret = run["secrets"][use["secretName"]]
        wanted = [
            key for key in use["keyToEnv"] if key["secretKey"] in secret or not use["optional"]
        ]
        variables |= {key["envVar"]: secret[key["secretKey"]] for key in wanted}

    def in_a_pod(arguments, env=None, **options):
        own = tempfile.mkdtemp(dir=folder, prefix="pod-")
        folders = {"OS2E_HOME": f"{own}/home", "TMPDIR": own}
        environment = {**(env or os.environ), **LAUNCHERS, **variables, **folders}
        return popen(arguments, env=environment, cwd=own, **options)

    subprocess.Popen = in_a_pod
    sys.executable = shlex.quote(sys.executable)  # KFP pastes it into a shell script
    local.init(local.SubprocessRunner(use_venv=False), pipeline_root=f"{folder}/kfp")
    components.load_component_from_text(yaml.safe_dump_all([spec, platform]))(**run["parameters"])


if __name__ == "__main__":
    main(json.loads(Path(sys.argv[1]).read_bytes()), sys.argv[2])

"""The peer of our transfers: `rclone copy`, tuned as one would for a bucket."""

import os
import subprocess

from tests.support.servers import program

TUNING = (
    *("--transfers=32", "--checkers=32", "--fast-list", "--inplace"),
    "--multi-thread-streams=16",
    *("--azureblob-upload-concurrency=16", "--s3-upload-concurrency=16"),
    # These spare it a request for each file.
    *("--use-server-modtime", "--update", "--s3-no-head", "--s3-no-check-bucket"),
    "--azureblob-no-check-container",
)


def run(remote, *arguments):
    """`remote` has the options of the remote that is named `remote:`."""
    env = {f"RCLONE_CONFIG_REMOTE_{name.upper()}": value for name, value in remote.items()}
    command = [program("rclone"), "--config=", "--quiet", *TUNING, *map(str, arguments)]
    subprocess.run(command, env=os.environ | env, check=True, stdout=subprocess.DEVNULL)

import subprocess
import sys

from sdflmq_pso.api.results import load_run
from sdflmq_pso.brokers.local import local_broker
from tests.needs import ROOT


def test_two_sites_tune_their_own_model(tmp_path):
    # The example uses the default federation, so it gets a broker of its own.
    with local_broker() as own:
        command = [sys.executable, ROOT / "examples/tune_own_model.py", "--broker", own.url, "--sites", "2"]
        sites = [
            subprocess.Popen([*command, "--site", site], cwd=tmp_path, stdout=subprocess.PIPE, text=True)
            for site in "12"
        ]
        try:
            printed = [site.communicate(timeout=240)[0] for site in sites]
        finally:
            for site in sites:
                site.kill()
    assert [site.returncode for site in sites] == [0, 0]
    run = load_run(next(tmp_path.glob("runs/*")))
    assert all(str(run.best.config) in text for text in printed)
    assert run.metrics["rmse"] < 0.2  # Guessing the mean gives 0.4.

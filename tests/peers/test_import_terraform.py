"""What `carnet import` writes, checked by OpenTofu against the providers' own schemas."""

from tests.support.kube.import_sample import OPTIONS, SAMPLE
from tests.support.peers.tofu import tofu, validate


def test_the_terraform_for_google_is_valid_and_both_files_are_well_formed(cli, tmp_path):
    options = [f"--{name.replace('_', '-')}={value}" for name, value in OPTIONS.items()]
    cli("import", SAMPLE, "--format=terraform", f"--output-dir={tmp_path}", *options).ok()
    assert len(list(tmp_path.glob("*/*.tf"))) == 2
    tofu(tmp_path, "fmt", "-check", "-diff", "-recursive")
    validate(tmp_path / "gcp")

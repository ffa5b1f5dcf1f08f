"""The Nomad examples' jobs and policies, as shipped, on a cluster that the broker cannot reach."""

import sys

import pytest

from tests.support.peers.nomad_bridge import ROOT, bridge_process, deploy_bridge, west
from tests.support.peers.programs import eventually
from tests.support.peers.stores import start_minio, start_seaweedfs

GCS, AWS = ROOT / "examples/nomad-gcs", ROOT / "examples/nomad-aws"
ROLE = "role_arn: arn:aws:iam::111122223333:role/carnet-tutorial-writer"
POOL = "iam.googleapis.com/projects/999999999999/locations/global/workloadIdentityPools/carnet-tutorial"
HERE = {"driver": "raw_exec", "python": sys.executable}


def test_the_tutorial_uploads_to_a_private_bucket(stack, nomad):
    stack.cli("policy", "apply", GCS / "policy.yaml").ok()
    principal = f"principal://{POOL}/subject/spiffe://fern.example/tutorial/upload/bucket"
    google = stack.clouds.google
    google.storage.members["private"] = {principal}
    deploy_bridge(nomad, stack)
    assert west(stack)["keys"] == "pushed"

    where = {"project": "fern", "bucket": "private", "storage_endpoint": google.url}
    job = nomad.run_file(GCS / "upload.nomad.hcl", url=stack.url, **where, **HERE)

    assert nomad.output_of(job) == "Uploaded gs://private/test.txt\n"
    uploaded = google.objects["private", "test.txt"]
    assert uploaded.data.decode() == f"Job gcs-upload, allocation {job['ID']}\n"
    assert uploaded.uploaded_by == principal
    token = nomad.token_of(job, "upload")
    eventually(lambda: stack.exchange(token, "bucket").json().get("code") == "allocation_stopped", "the stop")


def test_a_job_writes_to_s3_with_two_variables(stack, nomad, tmp_path):
    stack.cli("policy", "apply", AWS / "policy.yaml").ok()
    stack.client("s3").create_bucket(Bucket="reports")
    with bridge_process(nomad, stack, tmp_path):
        where = {"bucket": "reports", "s3_endpoint": stack.aws_server.url}
        job = nomad.run_file(AWS / "report.nomad.hcl", url=stack.url, **where, **HERE)
        assert nomad.output_of(job) == "Wrote s3://reports/report.txt\n"
    assert {line["allocation"] for line in stack.audit(identity="writer")} == {job["ID"]}


@pytest.fixture(params=["minio", "seaweedfs"])
def store(request, stack, tmp_path):
    if request.param == "minio":
        starting = start_minio(tmp_path / "store", stack.url)
    else:
        subject = "spiffe://fern.example/tutorial/report/writer"
        starting = start_seaweedfs(tmp_path / "store", stack.url, subject=subject)
    with starting as store:
        yield store


def test_a_jobs_own_token_becomes_credentials_of_a_real_store(stack, nomad, store, tmp_path):
    fields = [f"role_arn: {store.role_arn}", f"sts_endpoint: {store.url}", f"audience: {store.audience}"]
    stack.apply((AWS / "policy.yaml").read_text().replace(ROLE, "\n        ".join(fields)))
    with bridge_process(nomad, stack, tmp_path):
        where = {"bucket": store.bucket, "s3_endpoint": store.url}
        job = nomad.run_file(AWS / "report.nomad.hcl", url=stack.url, **where, **HERE)
        nomad.output_of(job)
    assert store.read("report.txt").decode() == f"From {job['ID']}\n"
    assert {line["allocation"] for line in stack.audit(identity="writer")} == {job["ID"]}

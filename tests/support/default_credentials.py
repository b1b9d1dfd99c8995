"""Keeps the clouds' libraries from searching for credentials, which can contact a metadata address."""

import os

import pytest

CHAINS = ("botocore.credentials.CredentialResolver.load_credentials", "google.auth.default")


def forbidden(*_, **__):
    # This is no `Exception`, so the service cannot take it for missing credentials.
    pytest.fail("Give explicit dummy credentials, or replace the chain with a stand-in.")


def forbid_default_credentials(patch, empty_folder):
    """Fail any search in this process, and leave the processes that it starts nothing to find or ask."""
    for chain in CHAINS:
        patch.setattr(chain, forbidden)
    for name in list(os.environ):
        if name.startswith(("AWS_", "AZURE_", "CLOUD_ML_", "CLOUDSDK_", "GCE_", "GCLOUD_", "GOOGLE_")):
            patch.delenv(name)
    for name in ("AWS_CONFIG_FILE", "AWS_CREDENTIAL_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"):
        patch.setenv(name, os.devnull)
    patch.setenv("CLOUDSDK_CONFIG", str(empty_folder))
    patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    patch.setenv("NO_GCE_CHECK", "true")

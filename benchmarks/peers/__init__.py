"""The baseline systems that polyspan is compared with, each at its fastest settings."""

apiVersion: v2
name: cofferdam
description: Sandboxes for E2B's SDKs, with many in each pod.
version: 0.1.0
appVersion: 0.1.0
# User namespaces for pods are on by default from this version.
kubeVersion: ">=1.33.0-0"

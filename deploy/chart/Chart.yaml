apiVersion: v2
name: arc
description: A fleet of arc computers, each with one pod while it is awake
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.33.0-0"

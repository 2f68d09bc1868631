{{/* The pod of a computer. The controller adds its name, its owner and `--only`. */}}
{{- define "arc.computer" -}}
{{- $own := .Values.computers -}}
{{- $resources := deepCopy $own.resources -}}
apiVersion: v1
kind: Pod
metadata:
  labels: {{- include "arc.labels" (list .Release.Name "computer") | nindent 4 }}
spec:
  {{- include "arc.pod" . | nindent 2 }}
  automountServiceAccountToken: false
  terminationGracePeriodSeconds: {{ $own.gracePeriodSeconds }}
  nodeSelector: {{ toJson $own.nodeSelector }}
  tolerations: {{ toJson $own.tolerations }}
  {{- with $own.runtimeClassName }}
  runtimeClassName: {{ quote . }}
  {{- end }}
  {{- if $own.fuseResource }}
  hostUsers: false
  {{- end }}
  containers:
    - {{- include "arc.container" . | nindent 6 }}
      command: [arc]
      args:
        {{- include "arc.serve" . | nindent 8 }}
        - --listen=127.0.0.1:0
        - {{ printf "--linger=%s" $own.linger | quote }}
      securityContext:
        readOnlyRootFilesystem: true
        {{- if $own.fuseResource }}
        {{- $resources = merge $resources (dict "limits" (dict $own.fuseResource "1")) }}
        # A sandbox makes namespaces and mounts a /proc of its own, and then has its own filter.
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
        procMount: Unmasked
        seccompProfile: {type: Unconfined}
        appArmorProfile: {type: Unconfined}
        {{- else if $own.privileged }}
        privileged: true
        {{- else }}
        {{- fail "a sandbox needs /dev/fuse: set computers.fuseResource, or computers.privileged" }}
        {{- end }}
      resources: {{ toJson $resources }}
{{- end }}

{{- define "arc.labels" -}}
app.kubernetes.io/name: arc
app.kubernetes.io/instance: {{ index . 0 | quote }}
app.kubernetes.io/component: {{ index . 1 }}
{{- end }}

{{/* What every pod has. Its home lasts only as long as it does. */}}
{{- define "arc.pod" -}}
enableServiceLinks: false
securityContext: {runAsNonRoot: true, runAsUser: 1000, runAsGroup: 1000, fsGroup: 1000}
volumes:
  - {name: state, emptyDir: {}}
  - {name: scratch, emptyDir: {}}
  - name: keys
    secret: {secretName: {{ .Values.keysSecret | quote }}, defaultMode: 0440}
{{- end }}

{{- define "arc.container" -}}
name: arc
image: {{ required "set image to what deploy/Containerfile builds" .Values.image | quote }}
terminationMessagePolicy: FallbackToLogsOnError
envFrom:
  - secretRef: {name: {{ .Values.storeSecret | quote }}}
env:
  - {name: ARC_HOME, value: /var/lib/arc/home}
  - name: POD_IP
    valueFrom: {fieldRef: {fieldPath: status.podIP}}
volumeMounts:
  - {name: state, mountPath: /var/lib/arc}
  - {name: scratch, mountPath: /tmp}
  - {name: keys, mountPath: /etc/arc/keys, readOnly: true}
{{- end }}

{{- define "arc.store" -}}
- {{ printf "--store=%s" (required "set store to s3://BUCKET/PREFIX" .Values.store) | quote }}
- --host-keys=/etc/arc/keys
{{- end }}

{{- define "arc.address" -}}
{{ ternary "[$(POD_IP)]" "$(POD_IP)" .Values.ipv6 }}
{{- end }}

{{- define "arc.serve" -}}
- serve
{{ include "arc.store" . }}
- {{ printf "--behind-proxy=%s" (required "set url to the ingress's HTTPS URL" .Values.url) | quote }}
- --peer={{ include "arc.address" . }}:7421
{{- end }}

{{/* It meets the Restricted Pod Security Standard. */}}
{{- define "arc.restricted" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
  seccompProfile: {type: RuntimeDefault}
{{- end }}

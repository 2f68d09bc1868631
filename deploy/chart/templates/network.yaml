{{- if .Values.networkPolicy }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ .Release.Name }}-computers
spec:
  podSelector:
    matchLabels: {{- include "arc.labels" (list .Release.Name "computer") | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 7421}]
      from:
        - podSelector:
            matchLabels: {{- include "arc.labels" (list .Release.Name "front") | nindent 14 }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ .Release.Name }}-controller
spec:
  podSelector:
    matchLabels: {{- include "arc.labels" (list .Release.Name "controller") | nindent 6 }}
  policyTypes: [Ingress]
{{- end }}

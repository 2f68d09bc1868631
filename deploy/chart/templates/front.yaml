apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}-front
spec:
  replicas: {{ .Values.front.replicas }}
  selector:
    matchLabels: {{- include "arc.labels" (list .Release.Name "front") | nindent 6 }}
  template:
    metadata:
      labels: {{- include "arc.labels" (list .Release.Name "front") | nindent 8 }}
    spec:
      {{- include "arc.pod" . | nindent 6 }}
      automountServiceAccountToken: false
      containers:
        - {{- include "arc.container" . | nindent 10 }}
          {{- include "arc.restricted" . | nindent 10 }}
          command: [arc]
          args:
            {{- include "arc.serve" . | nindent 12 }}
            - --listen={{ include "arc.address" . }}:7420
            - --front
            - --linger=2s
          ports:
            - {name: http, containerPort: 7420}
          readinessProbe:
            httpGet: {path: /v1/health, port: http}
            periodSeconds: 2
          resources: {{ toJson .Values.front.resources }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}
spec:
  selector: {{- include "arc.labels" (list .Release.Name "front") | nindent 4 }}
  ports:
    - {name: http, port: 80, targetPort: http}

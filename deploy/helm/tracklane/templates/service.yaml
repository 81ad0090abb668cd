# The outputs worker serves the web view, since it has the history and the evidence. Visitors need the secret TRACKLANE_TOKEN.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "tracklane.name" . }}-web
  labels: {{- include "tracklane.labels" . | nindent 4 }}
spec:
  selector:
    {{- include "tracklane.labels" . | nindent 4 }}
    app.kubernetes.io/component: outputs
  ports: [{name: http, port: 9379, targetPort: http}]

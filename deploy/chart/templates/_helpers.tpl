{{/* Short enough for the suffixes of pods and Services. */}}
{{- define "cofferdam.name" -}}
{{- ternary .Release.Name (printf "%s-cofferdam" .Release.Name) (contains "cofferdam" .Release.Name) | trunc 44 | trimSuffix "-" -}}
{{- end }}

{{- define "cofferdam.selector" -}}
app.kubernetes.io/name: cofferdam
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "cofferdam.servers" -}}
{{ include "cofferdam.selector" . }}
app.kubernetes.io/component: server
{{- end }}

{{- define "cofferdam.labels" -}}
{{ include "cofferdam.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "cofferdam.image" -}}
image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{/* What the servers and the profile's installer must agree on. */}}
{{- define "cofferdam.placement" -}}
automountServiceAccountToken: false
imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
nodeSelector: {{ toJson .Values.nodeSelector }}
tolerations: {{ toJson .Values.tolerations }}
{{- end }}

{{/* Named by its content, so that an upgrade changes nothing for the pods that are still running. */}}
{{- define "cofferdam.profile" -}}
{{ .Files.Get "files/seccomp.json" | sha256sum | trunc 12 }}.json
{{- end }}

{{- define "cofferdam.secret" -}}
{{ .Values.secretName | default (include "cofferdam.name" .) }}
{{- end }}

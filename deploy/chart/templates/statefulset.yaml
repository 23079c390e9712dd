{{- $name := include "cofferdam.name" . }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  labels: {{- include "cofferdam.labels" . | nindent 4 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.replicas }}
  {{- end }}
  serviceName: {{ $name }}-nodes
  podManagementPolicy: Parallel
  minReadySeconds: 3
  selector:
    matchLabels: {{- include "cofferdam.servers" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "cofferdam.servers" . | nindent 8 }}
      annotations: {{ toJson (merge (dict "checksum/policy" (sha256sum .Values.policy)) .Values.podAnnotations) }}
    spec:
      {{- include "cofferdam.placement" . | nindent 6 }}
      {{- with .Values.runtimeClassName }}
      runtimeClassName: {{ . }}
      {{- end }}
      affinity: {{ toJson .Values.affinity }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "cofferdam.servers" . | nindent 14 }}
      # Requests in progress get 23 seconds, and the rest is for pausing the sandboxes.
      terminationGracePeriodSeconds: 90
      # The pods find each other by the Service's address in a variable, and so need no DNS.
      enableServiceLinks: true
      hostUsers: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        # Otherwise each start would change the modes of every sandbox's files.
        fsGroupChangePolicy: OnRootMismatch
      containers:
        - name: cofferdam
          {{- include "cofferdam.image" . | nindent 10 }}
          args:
            - serve
            - --listen=[::]:8700
            - --node=[$(POD_IP)]:8701
            - --join=[$({{ $name | upper | replace "-" "_" }}_NODES_SERVICE_HOST)]:8701
            - --policy=/etc/cofferdam/policy.toml
            - --prepared={{ .Values.prepared }}
            {{- with .Values.domain }}
            - --domain={{ . }}
            {{- end }}
            {{- if .Values.tlsSecretName }}
            - --tls-cert=/etc/cofferdam-tls/tls.crt
            - --tls-key=/etc/cofferdam-tls/tls.key
            {{- end }}
            {{- range $template, $image := .Values.templates }}
            {{- if not (contains "@sha256:" $image) }}
            {{- fail (printf "templates.%s needs a digest, as in python@sha256:..., so that every pod has the same image" $template) }}
            {{- end }}
            - --template={{ $template }}={{ $image }}
            {{- end }}
          envFrom:
            - secretRef:
                name: {{ include "cofferdam.secret" . }}
          env:
            - name: POD_IP
              valueFrom:
                fieldRef:
                  fieldPath: status.podIP
            {{- range .Values.env }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - name: api
              containerPort: 8700
            - name: nodes
              containerPort: 8701
          {{- $health := dict "path" "/healthz" "port" "api" "scheme" (ternary "HTTPS" "HTTP" (not (empty .Values.tlsSecretName))) }}
          # The first start pulls the templates' images.
          startupProbe:
            httpGet: {{ toJson $health }}
            periodSeconds: 2
            timeoutSeconds: 10
            failureThreshold: 900
          readinessProbe:
            httpGet: {{ toJson $health }}
            periodSeconds: 5
            timeoutSeconds: 5
          # A restart ends every sandbox's processes, so clients that take all the connections must not cause one.
          livenessProbe:
            tcpSocket:
              port: api
            periodSeconds: 20
            timeoutSeconds: 15
            failureThreshold: 6
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
            readOnlyRootFilesystem: true
            # The kernel mounts a new /proc for a sandbox only where nothing covers the pod's own.
            procMount: Unmasked
            seccompProfile:
              type: Localhost
              localhostProfile: cofferdam/{{ include "cofferdam.profile" . }}
          volumeMounts:
            - name: state
              mountPath: /var/lib/cofferdam
            - name: scratch
              mountPath: /tmp
            - name: home
              mountPath: /home/cofferdam
            - name: policy
              mountPath: /etc/cofferdam
            {{- if .Values.tlsSecretName }}
            - name: tls
              mountPath: /etc/cofferdam-tls
            {{- end }}
      volumes:
        - name: scratch
          emptyDir: {}
        - name: home
          emptyDir: {}
        - name: policy
          configMap:
            name: {{ $name }}
        {{- with .Values.tlsSecretName }}
        - name: tls
          secret:
            secretName: {{ . }}
        {{- end }}
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.storage.className }}
        storageClassName: {{ . }}
        {{- end }}
        resources:
          requests:
            storage: {{ .Values.storage.size }}

# A registry, one site, a broker and the dashboard. docs/clusters.md says which secrets, config map and
# images they need. Other sites must be able to dial each --advertise.
apiVersion: v1
kind: Namespace
metadata: { name: sublet, labels: { pod-security.kubernetes.io/enforce: restricted, pod-security.kubernetes.io/warn: restricted } }
---
apiVersion: v1
kind: Service
metadata: { name: registry, namespace: sublet }
spec: { selector: { app: sublet-registry }, ports: [{ port: 7100 }] }
---
apiVersion: apps/v1
kind: Deployment
metadata: { name: registry, namespace: sublet }
spec:
  selector: { matchLabels: { app: sublet-registry } }
  template:
    metadata: { labels: { app: sublet-registry } }
    spec:
      automountServiceAccountToken: false
      securityContext: { runAsNonRoot: true, runAsUser: 65532, fsGroup: 65532, seccompProfile: { type: RuntimeDefault } }
      containers:
        - name: sublet
          image: sublet
          args:
            - serve
            - registry
            - --listen=0.0.0.0:7100
          env: [{ name: SUBLET_TLS, value: /tls }]
          readinessProbe: { exec: { command: [/sublet, health, "127.0.0.1:7100"] }, timeoutSeconds: 5 }
          resources: { requests: { cpu: 100m, memory: 64Mi } }
          securityContext: { allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: { drop: [ALL] } }
          volumeMounts:
            - { name: tls, mountPath: /tls }
      volumes:
        - { name: tls, secret: { secretName: sublet-registry } }
---
apiVersion: v1
kind: Service
metadata: { name: site, namespace: sublet }
spec: { selector: { app: sublet-site }, ports: [{ port: 7101 }] }
---
apiVersion: apps/v1
kind: StatefulSet
metadata: { name: site, namespace: sublet }
spec:
  serviceName: site
  replicas: 1 # a site is one daemon
  volumeClaimTemplates:
    - metadata: { name: data }
      spec: { accessModes: [ReadWriteOnce], resources: { requests: { storage: 2Gi } } }
  selector: { matchLabels: { app: sublet-site } }
  template:
    metadata: { labels: { app: sublet-site } }
    spec:
      serviceAccountName: site
      securityContext: { runAsNonRoot: true, runAsUser: 65532, fsGroup: 65532, seccompProfile: { type: RuntimeDefault } }
      containers:
        - name: sublet
          image: sublet-kubectl
          args:
            - serve
            - site
            - /etc/sublet/site.toml
            - --name=east
            - --data=/data/site
            - --listen=0.0.0.0:7101
            - --advertise=site.sublet.svc:7101
            - --registry=registry.sublet.svc:7100
          env: [{ name: SUBLET_TLS, value: /tls }]
          readinessProbe: { exec: { command: [/sublet, health, "127.0.0.1:7101"] }, timeoutSeconds: 5 }
          resources: { requests: { cpu: 100m, memory: 256Mi } }
          securityContext: { allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: { drop: [ALL] } }
          volumeMounts:
            - { name: tls, mountPath: /tls }
            - { name: scenario, mountPath: /etc/sublet }
            - { name: data, mountPath: /data }
      volumes:
        - { name: tls, secret: { secretName: sublet-site } }
        - { name: scenario, configMap: { name: sublet, defaultMode: 0555 } }
---
apiVersion: v1
kind: Service
metadata: { name: broker, namespace: sublet }
spec: { selector: { app: sublet-broker }, ports: [{ port: 7110 }] }
---
apiVersion: apps/v1
kind: Deployment
metadata: { name: broker, namespace: sublet }
spec:
  strategy: { type: Recreate }
  selector: { matchLabels: { app: sublet-broker } }
  template:
    metadata: { labels: { app: sublet-broker } }
    spec:
      automountServiceAccountToken: false
      securityContext: { runAsNonRoot: true, runAsUser: 65532, fsGroup: 65532, seccompProfile: { type: RuntimeDefault } }
      containers:
        - name: sublet
          image: sublet
          args:
            - serve
            - broker
            - --listen=0.0.0.0:7110
            - --advertise=broker.sublet.svc:7110
            - --registry=registry.sublet.svc:7100
          env: [{ name: SUBLET_TLS, value: /tls }]
          readinessProbe: { exec: { command: [/sublet, health, "127.0.0.1:7110"] }, timeoutSeconds: 5 }
          resources: { requests: { cpu: 100m, memory: 256Mi } }
          securityContext: { allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: { drop: [ALL] } }
          volumeMounts:
            - { name: tls, mountPath: /tls }
      volumes:
        - { name: tls, secret: { secretName: sublet-broker } }
---
apiVersion: v1
kind: Service
metadata: { name: dashboard, namespace: sublet }
spec: { selector: { app: sublet-dashboard }, ports: [{ port: 8080 }] }
---
apiVersion: apps/v1
kind: Deployment
metadata: { name: dashboard, namespace: sublet }
spec:
  selector: { matchLabels: { app: sublet-dashboard } }
  template:
    metadata: { labels: { app: sublet-dashboard } }
    spec:
      automountServiceAccountToken: false
      securityContext: { runAsNonRoot: true, runAsUser: 65532, fsGroup: 65532, seccompProfile: { type: RuntimeDefault } }
      containers:
        - name: sublet
          image: sublet
          args:
            - serve
            - dashboard
            - /etc/sublet/site.toml
            - --listen=0.0.0.0:8080
            - --insecure
            - --registry=registry.sublet.svc:7100
          env: [{ name: SUBLET_TLS, value: /tls }]
          readinessProbe: { exec: { command: [/sublet, health, --dashboard, "127.0.0.1:8080"] }, timeoutSeconds: 5 }
          resources: { requests: { cpu: 100m, memory: 64Mi } }
          securityContext: { allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: { drop: [ALL] } }
          volumeMounts:
            - { name: tls, mountPath: /tls }
            - { name: scenario, mountPath: /etc/sublet }
      volumes:
        - { name: tls, secret: { secretName: sublet-dashboard } }
        - { name: scenario, configMap: { name: sublet, defaultMode: 0555 } }
---
apiVersion: v1
kind: ServiceAccount
metadata: { name: site, namespace: sublet }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: { name: sublet-site }
rules: # what the driver does, and the hooks
  - { apiGroups: [""], resources: [nodes], verbs: [get, list, patch, delete] }
  - { apiGroups: [""], resources: [pods], verbs: [get, list, delete] }
  - { apiGroups: [""], resources: [pods/eviction], verbs: [create] }
  - { apiGroups: [apps], resources: [daemonsets], verbs: [get] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: { name: sublet-site }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: sublet-site }
subjects: [{ kind: ServiceAccount, name: site, namespace: sublet }]

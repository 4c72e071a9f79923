apiVersion: v1
kind: Service
metadata: {name: omni, namespace: omni}
spec:
  selector: {app.kubernetes.io/name: omni-server}
  ports: [{name: http, port: 6767}]
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: omni-data, namespace: omni}
spec:
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 20Gi}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: omni, namespace: omni}
spec:
  replicas: 1  # Its state is one SQLite file.
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: omni-server}
  template:
    metadata:
      labels: {app.kubernetes.io/name: omni-server}
    spec:
      serviceAccountName: omni-server
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: server
          image: omni
          args: [serve, --launcher=kubernetes, --bind=0.0.0.0, --data=/data/omni, --limit=500]
          ports: [{name: http, containerPort: 6767}]
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 10  # With the default of 1, a busy server would be cut off from all its sessions.
          resources:
            requests: {cpu: "1", memory: 512Mi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
            - {name: home, mountPath: /home/omni}
      volumes:
        - {name: data, persistentVolumeClaim: {claimName: omni-data}}
        - {name: tmp, emptyDir: {}}
        - {name: home, emptyDir: {}}

# Whoever may make a Job in omni-sessions must not get a node by it.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: omni-sessions}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
  variables:
    - {name: containers, expression: "object.spec.containers + object.spec.?initContainers.orValue([])"}
  validations:
    - message: A session's Pod shares no namespace or path with its node.
      expression: >-
        !object.spec.?hostNetwork.orValue(false) && !object.spec.?hostPID.orValue(false) &&
        !object.spec.?hostIPC.orValue(false) && object.spec.?volumes.orValue([]).all(v, !has(v.hostPath)) &&
        variables.containers.all(c, c.?ports.orValue([]).all(p, !has(p.hostPort)))
    - message: A session's containers set runAsNonRoot, forbid privilege escalation and add no capability.
      expression: >-
        variables.containers.all(c, c.?securityContext.?runAsNonRoot.orValue(false) &&
        !c.?securityContext.?allowPrivilegeEscalation.orValue(true) &&
        c.?securityContext.?capabilities.?add.orValue([]).size() == 0)
    - message: A session's probes and hooks name no host, since the node would call it.
      expression: >-
        variables.containers.all(c,
        [c.?startupProbe, c.?readinessProbe, c.?livenessProbe, c.?lifecycle.?postStart, c.?lifecycle.?preStop]
        .all(p, !p.?httpGet.?host.hasValue() && !p.?tcpSocket.?host.hasValue()))
    - message: A session's Pod takes no SELinux user or role, and only a container's type.
      expression: >-
        (variables.containers + [object.spec]).map(c, c.?securityContext.?seLinuxOptions).all(o,
        !o.?user.hasValue() && !o.?role.hasValue() &&
        o.?type.orValue('container_t') in ['container_t', 'container_init_t', 'container_kvm_t', 'container_engine_t'])
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: omni-sessions}
spec:
  policyName: omni-sessions
  validationActions: [Deny]
  matchResources:
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: omni-sessions}

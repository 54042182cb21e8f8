# Only those who may `assign-team` on a namespace can set, change or remove its `team` label.
# Cluster administrators may. Bind the ClusterRole below to anybody else who onboards teams.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: lock-team-label
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        # A write to either subresource can change labels too.
        resources: [namespaces, namespaces/status, namespaces/finalize]
  variables:
    - name: before
      expression: 'oldObject == null ? "" : oldObject.metadata.?labels.?team.orValue("")'
  validations:
    - expression: >-
        object.metadata.?labels.?team.orValue("") == variables.before
        || authorizer.group("").resource("namespaces").name(object.metadata.name).check("assign-team").allowed()
      message: the label team chooses which images a namespace may pull, so only the platform team may set it
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: lock-team-label
spec:
  policyName: lock-team-label
  validationActions: [Deny]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: assign-team
rules:
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [assign-team]

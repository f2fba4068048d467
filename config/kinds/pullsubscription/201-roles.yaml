apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: headwater-pullsubscription-controller
rules:
  - apiGroups: [internal.events.cloud.google.com]
    resources: [pullsubscriptions]
    verbs: [get, list, watch, patch]
  - apiGroups: [internal.events.cloud.google.com]
    resources: [pullsubscriptions/status]
    verbs: [patch]
  # Held only to pass on: an adapter may mint tokens for its sources' own OIDC accounts.
  - apiGroups: [""]
    resources: [serviceaccounts/token]
    verbs: [create]
  # For sources with KEDA's annotations.
  - apiGroups: [keda.sh]
    resources: [scaledobjects, triggerauthentications]
    verbs: [get, list, watch, create, patch, delete]
  # Only this shows that KEDA's operator has stopped.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [operator.keda.sh]
    verbs: [list]
  - apiGroups: [internal.events.cloud.google.com]
    resources: [pullsubscriptions/finalizers]
    verbs: [update]

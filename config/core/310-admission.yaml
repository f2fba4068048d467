# What a CRD's own rules cannot see: annotations, whether an object is being created, and by whom.
# A value that an object already holds is never refused, so that what knative-gcp stored can
# still be edited and deleted.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: headwater-events
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [events.cloud.google.com, internal.events.cloud.google.com]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
        resources: ["*"]
  variables:
    - name: new
      expression: object.metadata.?annotations.orValue({})
    - name: old
      expression: "oldObject == null ? {} : oldObject.metadata.?annotations.orValue({})"
    - name: changed
      expression: variables.new.filter(k, variables.old[?k] != variables.new[?k])
    - name: class
      expression: "'autoscaling.knative.dev/class'"
    - name: least
      expression: |-
        {'autoscaling.knative.dev/minScale': 0,
         'autoscaling.knative.dev/maxScale': 1,
         'keda.autoscaling.knative.dev/pollingInterval': 5,
         'keda.autoscaling.knative.dev/cooldownPeriod': 15,
         'keda.autoscaling.knative.dev/subscriptionSize': 5}
    - name: tuned
      expression: |-
        variables.changed.filter(k, k in variables.least && variables.class in variables.new)
    - name: badNumbers
      expression: |-
        variables.least.filter(k, k in variables.new &&
          !(variables.new[k].matches('^[0-9]{1,9}$') && int(variables.new[k]) >= variables.least[k]))
    # Neither can change later. Variables are lazy, so an object with neither costs no check.
    - name: account
      expression: "oldObject == null ? string(object.spec.?serviceAccountName.orValue('')) : ''"
    - name: secret
      expression: "oldObject == null ? string(object.spec.?secret.?name.orValue('')) : ''"
    # The controllers only pass an identity on, and whoever can run a pod has them all already.
    - name: mayUseAny
      expression: |-
        'system:serviceaccounts:cloud-run-events' in request.userInfo.groups
          || authorizer.group('').resource('pods').namespace(request.namespace)
            .check('create').allowed()
          || authorizer.group('apps').resource('deployments').namespace(request.namespace)
            .check('create').allowed()
  validations:
    - expression: |-
        variables.account == '' || variables.mayUseAny
          || authorizer.group('').resource('serviceaccounts').namespace(request.namespace)
            .name(variables.account).check('use').allowed()
      reason: Forbidden
      messageExpression: |-
        'spec.serviceAccountName: you need the right to create pods here, or a Role with the verb'
          + ' "use" on serviceaccounts/' + variables.account
    - expression: |-
        variables.secret == '' || variables.mayUseAny || ['use', 'get'].exists(verb,
          authorizer.group('').resource('secrets').namespace(request.namespace)
            .name(variables.secret).check(verb).allowed())
      reason: Forbidden
      messageExpression: |-
        'spec.secret: you need the right to create pods here, or a Role with the verb'
          + ' "use" on secrets/' + variables.secret
    - expression: |-
        oldObject != null || object.spec.?serviceAccountName.orValue('') == ''
          || object.spec.?secret.?name.orValue('') == ''
      message: "spec.secret, spec.serviceAccountName: give one or the other, not both"
    - expression: |-
        !(variables.class in variables.changed)
          || variables.new[variables.class] == 'keda.autoscaling.knative.dev'
      message: "annotation autoscaling.knative.dev/class: must be keda.autoscaling.knative.dev"
    - expression: |-
        oldObject == null || variables.old[?variables.class] == variables.new[?variables.class]
      message: "Immutable fields changed: annotation autoscaling.knative.dev/class"
    - expression: |-
        !('cluster-name' in variables.old)
          || variables.old[?'cluster-name'] == variables.new[?'cluster-name']
      message: "Immutable fields changed: annotation cluster-name"
    - expression: size(variables.tuned) == 0 || size(variables.badNumbers) == 0
      messageExpression: |-
        'annotation ' + variables.badNumbers[0] + ': must be a whole number, at least '
          + string(variables.least[variables.badNumbers[0]])
    - expression: |-
        size(variables.tuned) == 0 || size(variables.badNumbers) > 0
          || int(variables.new[?'autoscaling.knative.dev/minScale'].orValue('0'))
            <= int(variables.new[?'autoscaling.knative.dev/maxScale'].orValue('1'))
      message: "annotation autoscaling.knative.dev/maxScale (default 1): must be at least minScale"
    - expression: |-
        !('headwater.dev/channel' in variables.changed) || request.namespace == 'cloud-run-events'
      message: "annotation headwater.dev/channel: is only for the parts of a Channel"
    - expression: |-
        !('headwater.dev/adapter' in variables.changed)
          || variables.new['headwater.dev/adapter'] in ['shared', 'dedicated']
      message: "annotation headwater.dev/adapter: must be shared or dedicated"
    - expression: |-
        !('headwater.dev/deletion-policy' in variables.changed)
          || variables.new['headwater.dev/deletion-policy'] in ['delete', 'abandon']
      message: "annotation headwater.dev/deletion-policy: must be delete or abandon"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: headwater-events
spec:
  policyName: headwater-events
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: headwater-ignored-fields
spec:
  failurePolicy: Ignore
  matchConstraints:
    resourceRules:
      - apiGroups: [events.cloud.google.com, internal.events.cloud.google.com]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
        resources: ["*"]
  validations:
    - expression: object.spec.?mode.orValue('CloudEventsBinary') == 'CloudEventsBinary'
      message: "spec.mode is ignored: events are sent in binary mode"
    - expression: object.spec.?payloadFormat.orValue('JSON_API_V1') == 'JSON_API_V1'
      message: "spec.payloadFormat is ignored: events always carry JSON_API_V1"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: headwater-ignored-fields
spec:
  policyName: headwater-ignored-fields
  validationActions: [Warn]

apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: computers.arc.invalid
spec:
  group: arc.invalid
  scope: Namespaced
  names: {kind: Computer, listKind: ComputerList, plural: computers, singular: computer}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Phase, type: string, jsonPath: .status.phase}
        - {name: Ready, type: string, jsonPath: ".status.conditions[0].status"}
        - {name: Pod, type: string, jsonPath: .status.pod}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: Lets a computer that is in the fleet's store have a pod. It grants nothing, and deleting it deletes no data.
          type: object
          properties:
            spec:
              type: object
              properties:
                computer:
                  description: Its name in the store, if not this resource's.
                  type: string
                  maxLength: 256
                owner:
                  description: Its owner's DID, if that is not the fleet's own owner.
                  type: string
                  maxLength: 256
                power:
                  description: Auto, the default, gives it a pod while it has work. Awake always does, and Asleep never.
                  type: string
                  maxLength: 16
                resources:
                  description: The requests and limits of its pod, over the chart's.
                  type: object
                  properties:
                    requests: &quantities
                      type: object
                      maxProperties: 16
                      additionalProperties: {x-kubernetes-int-or-string: true}
                    limits: *quantities
            status:
              type: object
              properties:
                phase: {type: string, description: "Asleep, Waking, Awake or Stopping."}
                pod: {type: string}
                did: {type: string}
                generation: {type: integer, description: How often a node had taken it at the last look.}
                conditions:
                  type: array
                  items:
                    type: object
                    properties:
                      type: {type: string}
                      status: {type: string}
                      reason: {type: string}
                      message: {type: string}
                      observedGeneration: {type: integer}
                      lastTransitionTime: {type: string, format: date-time}

blueprint:
  name: "duomic: clean up after a deleted device"
  description: >-
    When you delete a duomic device that is switched off, this clears what it left on the broker.
    A running device does so itself.
  domain: automation
  homeassistant:
    min_version: 2024.10.0
  input:
    prefix:
      name: Discovery prefix
      default: homeassistant
      selector:
        text:
    base_topic:
      name: duomic's base topic
      default: duomic
      selector:
        text:

mode: queued
max: 200
trigger_variables:
  prefix: !input prefix
variables:
  base_topic: !input base_topic
triggers:
  - trigger: mqtt
    topic: "{{ prefix }}/device/+/config"
conditions: "{{ not trigger.payload and trigger.topic.split('/')[-2].startswith('duomic-') }}"
actions:
  - repeat:
      for_each: [status, presence, availability]
      sequence:
        - action: mqtt.publish
          data:
            topic: "{{ base_topic }}/{{ trigger.topic.split('/')[-2][7:] }}/{{ repeat.item }}"
            payload: ""
            retain: true

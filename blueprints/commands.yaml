blueprint:
  name: "duomic: act on commands"
  description: >-
    Hands the words of each command to Assist, and fires the event duomic_intent for your own automations.
    A command that several devices hear within 1.5 s counts once. If Assist cannot carry it out, the device
    declines it.
  domain: automation
  homeassistant:
    min_version: 2024.10.0
  input:
    intents:
      name: The event "Intent" of each duomic device
      selector:
        entity:
          multiple: true
          filter:
            integration: mqtt
            domain: event
    assist:
      name: Hand commands to Assist
      default: true
      selector:
        boolean:
    own_intents:
      name: Intents that your own automations handle
      description: These names are not handed to Assist.
      default: []
      selector:
        text:
          multiple: true
    base_topic:
      name: duomic's base topic
      default: duomic
      selector:
        text:

mode: queued
variables:
  intents: !input intents
  assist: !input assist
  own_intents: !input own_intents
  base_topic: !input base_topic
triggers:
  - trigger: state
    entity_id: !input intents
    not_from: unavailable
    not_to: [unavailable, unknown]
conditions: >
  {% set heard = trigger.to_state %}
  {{ trigger.from_state is not none and heard is not none and heard.state != trigger.from_state.state
     and expand(intents)
     | rejectattr('state', 'in', ['unavailable', 'unknown'])
     | selectattr('attributes.event_type', 'eq', heard.attributes.event_type)
     | selectattr('attributes.slots', 'eq', heard.attributes.slots)
     | selectattr('last_changed', 'lt', heard.last_changed)
     | selectattr('last_changed', 'gt', heard.last_changed - timedelta(seconds=1.5))
     | list | count == 0 }}
actions:
  - event: duomic_intent
    event_data:
      intent: "{{ trigger.to_state.attributes.event_type }}"
      slots: "{{ trigger.to_state.attributes.slots }}"
      device: "{{ trigger.to_state.attributes.device }}"
  - condition: "{{ assist and trigger.to_state.attributes.event_type not in own_intents }}"
  - action: conversation.process
    data:
      text: "{{ trigger.to_state.attributes.request }}"
      language: en
    response_variable: reply
  - condition: "{{ reply.response.response_type == 'error' }}"
  - action: mqtt.publish
    data:
      topic: "{{ base_topic }}/{{ trigger.to_state.attributes.device }}/set/answer"
      payload: decline

blueprint:
  name: "duomic: the TV is playing"
  description: >-
    Tells duomic when the TV plays, so that its speech is background from the first second. The hint is sent
    again after a restart of either side, and before it lapses.
  domain: automation
  homeassistant:
    min_version: 2024.10.0
  input:
    tv:
      name: TV
      selector:
        entity:
          filter:
            domain: media_player
    hint:
      name: duomic's switch "TV is playing"
      selector:
        entity:
          filter:
            integration: mqtt
            domain: switch

mode: restart
variables:
  tv: !input tv
  hint: !input hint
triggers:
  - trigger: state
    entity_id: [!input tv, !input hint]
    to: null
  - trigger: homeassistant
    event: start
  - trigger: time_pattern
    minutes: /15
conditions: "{{ has_value(hint) }}"
actions:
  - action: "switch.turn_{{ 'on' if is_state(tv, ['playing', 'on']) else 'off' }}"
    target:
      entity_id: !input hint

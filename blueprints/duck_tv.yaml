blueprint:
  name: "duomic: duck the TV"
  description: Lowers the TV's volume while the assistant listens, and then puts it back.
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
    listening:
      name: duomic's switch "Listening"
      selector:
        entity:
          filter:
            integration: mqtt
            domain: switch
    percent:
      name: Volume while ducked
      description: As a share of the volume before.
      default: 25
      selector:
        number:
          min: 0
          max: 100
          unit_of_measurement: "%"

mode: single
max_exceeded: silent
variables:
  tv: !input tv
  listening: !input listening
  percent: !input percent
  volume: "{{ state_attr(tv, 'volume_level') }}"
triggers:
  - trigger: state
    entity_id: !input listening
    to: "on"
conditions: "{{ is_state(tv, ['playing', 'on']) and volume is number }}"
actions:
  - action: media_player.volume_set
    target:
      entity_id: !input tv
    data:
      volume_level: "{{ volume * percent / 100 }}"
  - wait_template: "{{ not is_state(listening, 'on') }}"
    timeout: 60
  - action: media_player.volume_set
    target:
      entity_id: !input tv
    data:
      volume_level: "{{ volume }}"

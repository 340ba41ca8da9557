---
duomic_installer: "{{ duomic_staging.path }}/source/deploy/install"
duomic_before: "{{ duomic_status.stdout | from_json }}"

duomic_named_settings: >-
  {{ ([duomic_settings]
      + query('ansible.builtin.vars', *(query('ansible.builtin.varnames', '^duomic_settings_.+') | sort))
      + [duomic_host_settings]) | combine(recursive=true) }}
duomic_device_id: >-
  {{ (duomic_id or duomic_named_settings.get('device', {}).get('id') or duomic_before.id
      or inventory_hostname | regex_replace('[^A-Za-z0-9_-]', '-')) | string }}
duomic_login:
  username: "{{ duomic_device_id }}"
  password: "{{ (duomic_mqtt_password or (duomic_device_id ~ ':' ~ duomic_mqtt_secret) | hash('sha256')) | string }}"
duomic_has_login: "{{ (duomic_mqtt_password ~ duomic_mqtt_secret) | length > 0 }}"
duomic_managed: >-
  {{ duomic_named_settings
     | combine({'device': {'id': duomic_device_id}}, {'mqtt': duomic_login} if duomic_has_login else {}, recursive=true) }}

duomic_assistant_arguments:
  keep: []
  none: [--assistant=none]
  adopt: [--assistant=adopt]
  install: ["--assistant={{ duomic_staging.path }}/assistant"]
duomic_install_command: >-
  {{ [duomic_installer, 'install', '--json', '--managed=managed.json']
     + ['--volatile-logs' if duomic_volatile_logs | bool else '--no-volatile-logs']
     + duomic_files | map('normpath') | map('basename') | map('regex_replace', '^', '--file=files/') | list
     + duomic_models | map('basename') | map('regex_replace', '^', '--model=files/') | list
     + (['--typed-commands'] if duomic_typed_commands | bool else [])
     + duomic_assistant_arguments[duomic_assistant]
     + (['--audio-user=' ~ duomic_audio_user] if duomic_audio_user else []) }}
duomic_check_flag: "{{ ['--check'] if ansible_check_mode else [] }}"
# The installer's last line.
duomic_outcome: "{{ duomic_run.stdout_lines | last | from_json }}"

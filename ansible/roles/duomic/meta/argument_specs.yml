---
argument_specs:
  main:
    short_description: Install, upgrade or remove duomic
    description: Copies duomic to the device and runs its installer there. Needs become.
    options:
      duomic_state:
        type: str
        choices: [present, previous, absent]
        default: present
        description: With previous, each run swaps the running release for the one before it.
      duomic_purge:
        type: bool
        default: false
        description: With absent, delete the device's settings, state and models too.
      duomic_source:
        type: path
        description: The copy of duomic to install, on the controller. By default the one that holds this role.
      duomic_wheelhouse:
        type: str
        default: ""
        description: A folder on the controller, from deploy/build-wheelhouse, for devices with no internet. With --compile, it spares them compiling.
      duomic_reboot:
        type: bool
        default: true
        description: Reboot when config.txt, cmdline.txt or an overlay has changed.
      duomic_id:
        type: str
        default: ""
        description: The id in the device's topics. By default the one it has, or else its inventory name.
      duomic_settings:
        type: dict
        default: {}
        description:
          - Tables of duomic.toml. Variables named duomic_settings_NAME, one for each group, are merged over it in
            alphabetical order.
          - Settings that Ansible has never named are left as they are. One that it no longer names is removed.
      duomic_host_settings:
        type: dict
        default: {}
        description: Merged last.
      duomic_files:
        type: list
        elements: path
        default: []
        description: Certificates, keys, commands files and the enrolled folder. Settings use their bare names.
      duomic_models:
        type: list
        elements: path
        default: []
        description: Models of your own (.npz). Others on the device stay.
      duomic_typed_commands:
        type: bool
        default: false
        description: Also get the model for typed commands.
      duomic_assistant:
        type: str
        choices: [keep, install, adopt, none]
        default: keep
        description: What to do about Linux Voice Assistant.
      duomic_assistant_source:
        type: str
        default: ""
        description: With install, a checkout of Linux Voice Assistant on the controller.
      duomic_audio_user:
        type: str
        default: ""
        description: An existing user to run PipeWire as. Needed only on a desktop.
      duomic_volatile_logs:
        type: bool
        default: true
        description: Keep the system's logs in memory, off the card.
      duomic_mqtt_secret:
        type: str
        default: ""
        no_log: true
        description: From Vault. Each device logs in with its id, and a password derived from this and that id.
      duomic_mqtt_password:
        type: str
        default: ""
        no_log: true
        description: From Vault. This device's password, instead of a derived one.
      duomic_broker_host:
        type: str
        default: ""
        description: An inventory host that runs Mosquitto. The device gets an account there, for its own topics only.
      duomic_broker_password_file:
        type: path
        default: /etc/mosquitto/passwd
        description: That Mosquitto's password_file.
      duomic_broker_acl_file:
        type: path
        default: /etc/mosquitto/acl
        description: That Mosquitto's acl_file.

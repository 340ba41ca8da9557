---
- name: Send the settings
  ansible.builtin.copy:
    content: "{{ duomic_managed | to_json }}"
    dest: "{{ duomic_staging.path }}/managed.json"
    mode: "0600"
  diff: false
  check_mode: false
  changed_when: false

- name: Send the files and models
  ansible.builtin.copy:
    src: "{{ item | normpath }}"
    dest: "{{ duomic_staging.path }}/files/"
    mode: "0600"
  loop: "{{ duomic_files + duomic_models }}"
  diff: false
  check_mode: false
  changed_when: false

- name: Ask the installer what it would do
  ansible.builtin.command:
    argv: "{{ duomic_install_command + ['--check'] }}"
    chdir: "{{ duomic_staging.path }}"
  register: duomic_plan
  check_mode: false
  changed_when: ansible_check_mode and (duomic_plan.stdout_lines | last | from_json).changes | length > 0
  failed_when: duomic_plan.rc != 0

- name: Show what would change
  ansible.builtin.debug:
    msg: "{{ duomic_plan.stdout_lines[:-1] }}"
  when: ansible_check_mode

- name: Send the wheelhouse
  ansible.builtin.copy:
    src: "{{ duomic_wheelhouse }}/"
    dest: "{{ duomic_staging.path }}/wheelhouse/"
    mode: "0644"
  register: duomic_wheels
  diff: false
  changed_when: false
  when:
    - not ansible_check_mode
    - duomic_wheelhouse | length > 0
    - duomic_plan.stdout is search('would (build|install packages|get the model|prepare the kernels)')

- name: Give the device its account on the broker
  ansible.builtin.include_tasks: account.yml
  when: duomic_broker_host | length > 0

- name: Install
  when: not ansible_check_mode
  block:
    - name: Install, listen to the result, and go back if that fails
      ansible.builtin.command:
        argv: "{{ duomic_install_command + ([] if duomic_wheels is skipped else ['--wheelhouse=wheelhouse']) }}"
        chdir: "{{ duomic_staging.path }}"
      register: duomic_run
      changed_when: duomic_run.rc == 0 and duomic_outcome.changes | length > 0
  rescue:
    - name: Put back the password that the device has gone back to
      ansible.builtin.lineinfile:
        path: "{{ duomic_broker_password_file }}"
        regexp: "^{{ duomic_device_id }}:"
        line: "{{ duomic_old_entry.stdout }}"
      delegate_to: "{{ duomic_broker_host or inventory_hostname }}"
      throttle: 1
      no_log: true
      notify: Reload Mosquitto
      when: duomic_old_entry.stdout | default('') | length > 0 and duomic_before.release | length > 0

    - name: Let the broker read it
      ansible.builtin.meta: flush_handlers

    - name: Stop
      ansible.builtin.fail:
        msg: "{{ duomic_run.stderr | default(duomic_run.msg) }}"

- name: Reboot if the firmware's settings changed, and check health
  ansible.builtin.include_tasks: verify.yml
  when: not ansible_check_mode

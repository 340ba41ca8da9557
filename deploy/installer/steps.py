"""Installing, recovering and removing. A change is kept only if the health check then passes."""

import shutil
from argparse import Namespace
from copy import deepcopy
from pathlib import Path

from duomic.errors import DuomicError
from installer import (
    assistant,
    bootfile,
    firmware,
    kernels,
    memory,
    paths,
    release,
    services,
    settings,
    system,
)
from installer.changes import Changes, put, undo
from installer.progress import waiting
from installer.record import AUDIO_USER, Record


def install(options: Namespace) -> Changes:
    changes = Changes(paths.UNDO, preview=options.check, on_first=_start_recovery_guard)
    if paths.UNDO.exists() and changes.step("undo an interrupted run"):
        recover()
    before = Record.load()
    record = _choices(before, options)
    table, files = _wanted_settings(before, record, options)

    status = services.status()
    new, new_kernels = _prepare(changes, before, record, options)
    if new.name != record.release:
        record.previous, record.release = record.release, new.name

    try:
        _configure(changes, record, table, files, new, validate=new.name != before.release)
        for path in options.model:
            changes.write(paths.MODELS / path.name, path.read_bytes(), 0o664, "duomic:audio")
    except BaseException:
        if not changes.preview:
            undo(paths.UNDO)  # nothing has been restarted
        raise

    wanted, recovery = services.files(record, new), services.recovery_files(new)
    record.files = sorted(map(str, wanted | recovery))
    try:
        for stale in sorted(set(before.files) - set(record.files)):
            changes.remove(Path(stale))
        _place(changes, wanted if before.release else wanted | recovery)
        changes.write(paths.RECORD, record.dump())
        if not before.release:
            changes.commit()  # there is nothing to go back to
        if system.booted():
            _restart_and_verify(changes, record, status, uses_broker="mqtt" in table, new_kernels=new_kernels)
        if before.release:
            _place(changes, recovery)
    except BaseException as error:
        if not changes.preview and paths.UNDO.exists():
            recover()
            if before.release and isinstance(error, DuomicError):
                raise DuomicError(f"{error}\nRolled back to {before.release}") from None
        raise
    changes.commit()
    if not changes.preview:
        with waiting("deleting older releases"):
            release.prune(paths.RELEASES, record.release, record.previous)
            release.prune(paths.ASSISTANTS, record.assistant_release)
        if firmware.CONFIG.exists() and not bootfile.FORM.exists():
            put(bootfile.FORM, bootfile.blank(), mode=None)
    return changes


def _prepare(changes: Changes, before: Record, record: Record, options: Namespace) -> tuple[Path, bool]:
    """All that is done beside the running release. Returns the new one, and whether it has new kernels."""
    packages = system.PACKAGES + assistant.PACKAGES * (record.assistant == "installed")
    missing = system.missing_packages(packages)
    if missing and changes.step(f"install packages: {' '.join(missing)}"):
        memory.make_room(memory.PACKAGES_MB)
        system.install_packages(missing, options.wheelhouse)
    system.create_accounts(changes, record.audio_user)
    new = release.build(changes, options.wheelhouse, keep=[before.release, before.previous])
    assistant.build(changes, record, options.assistant, options.wheelhouse)
    if options.typed_commands:
        kernels.get_typed_model(changes, new, options.wheelhouse)
    return new, kernels.provide(changes, new, options.wheelhouse)


def _choices(before: Record, options: Namespace) -> Record:
    record = deepcopy(before)
    record.audio_user = options.audio_user or record.audio_user
    assistant.choose(record, options.assistant)
    if record.audio_user == AUDIO_USER and (paths.UNITS / "display-manager.service").exists():
        raise DuomicError("this system has a desktop, whose sound duomic must share: add --audio-user NAME")
    if options.volatile_logs is not None:
        record.volatile_logs = options.volatile_logs
    if not paths.SETTINGS.exists():
        record.needs_id = True
    return record


def _wanted_settings(before: Record, record: Record, options: Namespace) -> tuple[settings.Table, list[Path]]:
    table, files = settings.current(), list(options.file)
    assistant.adjust_settings(table, before, record)
    if options.managed:
        managed = settings.read(options.managed)
        record.managed = [key for key, _ in settings.leaves(managed) if key != ["device", "id"]]
        for key in before.managed:
            if key not in record.managed:
                settings.drop(table, key)
        settings.merge(table, managed)
    if options.settings:
        incoming = settings.read(options.settings)
        files += settings.take_files(incoming, options.settings.parent)
        settings.apply(table, incoming)
    if options.board:
        settings.merge(table, {"capture": {"board": options.board}})
    for path in [*files, *options.model]:
        if not (path.exists() if path in files else path.is_file()):
            raise DuomicError(f"there is no file {path}")
    return table, files


def _configure(
    changes: Changes, record: Record, table: settings.Table, files: list[Path], new: Path, *, validate: bool
) -> None:
    """The settings, and the firmware for the board that they name or that is found."""
    if record.needs_id and system.booted():
        settings.assign_id(table)
        record.needs_id = False
    for path in files:
        settings.copy_file(changes, path)
    settings.save(changes, table, new)
    if not changes.preview and (validate or changes.paths):
        settings.validate(new)
    board = str(settings.get(table, ["capture", "board"], "auto")).strip().lower()  # as the daemon reads it
    if board == "auto" and system.booted() and not changes.preview:
        record.detected_board = firmware.detect_board(new) or record.detected_board
    firmware.configure(changes, record, board)


def _place(changes: Changes, files: services.Files) -> None:
    for path, content in files.items():
        if isinstance(content, Path):
            changes.link(path, content)
        else:
            changes.write(path, content)


def _restart_and_verify(
    changes: Changes, record: Record, earlier: dict[str, object], *, uses_broker: bool, new_kernels: bool
) -> None:
    stopped = [unit for unit in (paths.UNIT, record.assistant_unit) if unit and not system.running(unit)]
    changed = changes.paths + [paths.UNITS / unit for unit in stopped + [paths.UNIT] * new_kernels]
    if not changed or not changes.step("restart what changed, and listen to the result"):
        return
    services.restart(changed, record)
    if firmware.needs_reboot() and earlier.get("health", "failed") == "failed":
        return  # there is no sound card until then
    services.check_health(record)
    if uses_broker and earlier.get("mqtt_connected"):
        services.await_broker()


def _start_recovery_guard() -> None:
    """Start a recovery that waits for our lock, so that it runs however this process ends."""
    if system.booted() and paths.INSTALLER.exists():
        guard = paths.INSTALLER.resolve() / "deploy/install"
        system.run(
            "systemd-run", "--collect", "--description=Undo an unfinished duomic upgrade", guard, "recover"
        )


def recover(*, booting: bool = False) -> None:
    restored = undo(paths.UNDO)
    if restored and system.booted():
        services.restart(restored, Record.load(), booting=booting)
        print("undid an unfinished change", flush=True)


def boot() -> None:
    """Before the daemon starts: recover, take an id, read the user's form, and find the board."""
    recover(booting=True)
    try:
        incoming = bootfile.entries(bootfile.FORM) if bootfile.FORM.exists() else {}
        files = settings.take_files(incoming, paths.BOOT)
        _configure_at_boot(incoming, files)
        if incoming:
            bootfile.clear(files)
    except DuomicError as error:
        print(f"{bootfile.FORM} was not used: {error}", flush=True)
        bootfile.write_error(error)
        _configure_at_boot({}, [])
    else:
        bootfile.ERROR.unlink(missing_ok=True)
    if firmware.needs_reboot():
        print("rebooting to load the board's driver", flush=True)
        # Not at once: that would cut short the first boot's own work, such as Imager's settings.
        later = "timeout 600 systemctl is-system-running --wait; systemctl reboot"
        system.run("systemd-run", "--no-block", "--unit=duomic-reboot", "sh", "-c", later)


def _configure_at_boot(incoming: settings.Table, files: list[Path]) -> None:
    changes, record, table = Changes(paths.UNDO), Record.load(), settings.current()
    settings.apply(table, incoming)
    try:
        _configure(changes, record, table, files, paths.CURRENT.resolve(), validate=False)
        changes.write(paths.RECORD, record.dump())
        changes.commit()
    finally:
        undo(paths.UNDO)


def remove(options: Namespace) -> Changes:
    """Debian's packages stay, as other programs may have come to use them."""
    changes = Changes(paths.UNDO, preview=options.check)
    if paths.UNDO.exists() and changes.step("undo an interrupted run"):
        undo(paths.UNDO)
    record = Record.load()
    if record.release:
        firmware.unconfigure(changes, record)
        if record.assistant != "none" and not options.purge:
            assistant.adjust_settings(table := settings.current(), record, Record())
            settings.save(changes, table, paths.CURRENT)
        for path in [*map(Path, record.files), bootfile.FORM, bootfile.ERROR]:
            changes.remove(path)
        if not changes.preview and system.booted():
            services.stop_services(changes.paths, record)
        changes.commit()
    folders = [paths.HOME, paths.CACHE]
    if options.purge:
        folders += [paths.SETTINGS.parent, paths.STATE, paths.AUDIO_HOME, paths.ASSISTANT_STATE]
    for folder in folders:
        if folder.exists() and changes.step(f"remove {folder}"):
            with waiting("deleting"):
                shutil.rmtree(folder)
    for user in ("duomic", AUDIO_USER) if options.purge else ():
        if system.uid(user) is not None and changes.step(f"remove user {user}"):
            system.run("userdel", user)
    return changes

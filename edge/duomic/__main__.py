from duomic.cli import script

raise SystemExit(script())

from edgeopt.cli.main import main

main(prog_name="edgeopt")

from darknetpy.cli import main

main(prog_name="darknetpy")

from commla.cli import main

main()

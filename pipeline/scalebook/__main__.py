from scalebook.cli import main

main()

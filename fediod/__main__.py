from fediod.cli import main

main()

from adgrove.cli.app import main

main()

from regresso.cli import main

main()

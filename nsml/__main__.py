from nsml.cli import main

main()
